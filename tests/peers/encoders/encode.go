// Prints $SECRET as Go's encoders write it, with a NUL after each spelling.
package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"os"
	"strconv"
)

func main() {
	secret := os.Getenv("SECRET")
	inJSON, _ := json.Marshal(secret)
	inHTML, _ := json.Marshal(html.EscapeString(secret))
	for _, spelling := range []string{
		string(inJSON),
		string(inHTML),
		strconv.Quote(secret),
		strconv.QuoteToASCII(secret),
		url.QueryEscape(secret),
		url.PathEscape(secret),
		fmt.Sprintf("%X", secret),
		base64.URLEncoding.EncodeToString([]byte(secret)),
	} {
		fmt.Print(spelling, "\x00")
	}
}
