"""One module for each kind of job: it reads files, calls the library and writes files."""
