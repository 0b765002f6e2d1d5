package server

import (
	"strings"
	"testing"
)

func TestElideLongStrings(t *testing.T) {
	long := strings.Repeat(`a \"quoted\" word\\`, 20)
	for body, expected := range map[string]string{
		`{"a":"` + long + `","b":["\"c\\",1]}`: `{"a":"","b":["\"c\\",1]}`,
		`{"a":"` + long:                        `{"a":"` + long,
		`["` + long + `"]`:                     `["` + long + `"]`,
	} {
		if actual := string(elideLongStrings([]byte(body))); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}
