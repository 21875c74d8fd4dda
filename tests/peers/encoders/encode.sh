#!/usr/bin/env bash
# Prints $SECRET as the shell and its tools write it, with a NUL after each spelling.
padding=$(printf '%041d' 0)
LC_ALL=C printf '%q\0' "$SECRET"
LC_ALL=C.UTF-8 printf '%q\0' "$SECRET"
printf '%s\0' "${SECRET@Q}" "$(declare -p SECRET)" "$(env printf %q "$SECRET")"
printf '%s\0' "$(printf %s "$padding$SECRET$padding" | base64)" "$(printf %s "$SECRET" | basenc --base16 --wrap 30)"
