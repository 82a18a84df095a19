#!/usr/bin/env bash
# Fetch this task's data set into data/, or unpack one given with --archive.
exec bash "$(dirname "$0")/../common/setup.sh" "$0" "$@"
