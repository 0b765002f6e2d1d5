package install

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"
	"strings"
)

// unpack puts an archive's files side by side in directory, where a program finds its libraries.
func unpack(archive, directory string) error {
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer root.Close()
	if strings.HasSuffix(archive, ".zip") {
		return unzip(archive, root)
	}
	return untar(archive, root)
}

func unzip(archive string, root *os.Root) error {
	z, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer z.Close()
	for _, entry := range z.File {
		if !entry.Mode().IsRegular() {
			continue
		}
		r, err := entry.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(extract(root, entry.Name, r), r.Close()); err != nil {
			return err
		}
	}
	return nil
}

func untar(archive string, root *os.Root) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	for t := tar.NewReader(plain); ; {
		entry, err := t.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case entry.Typeflag == tar.TypeReg:
			err = extract(root, entry.Name, t)
		case entry.Typeflag == tar.TypeSymlink: // a shared library's other names
			err = root.Symlink(path.Base(entry.Linkname), path.Base(entry.Name))
		}
		if err != nil {
			return err
		}
	}
}

func extract(root *os.Root, name string, r io.Reader) error {
	f, err := root.OpenFile(path.Base(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
