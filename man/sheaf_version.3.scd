sheaf_version(3)

# NAME

sheaf_version - get the version of the library

# SYNOPSIS

```
#include <sheaf/core.h>

const char *sheaf_version(void);
```

# DESCRIPTION

*sheaf_version*() returns the version of the library that the program is running
with, as text such as "0.1.0". The macro *SHEAF_VERSION* is the version of the
headers that it was compiled with. A program runs with every newer library that
has the same major version.

# RETURN VALUE

The call returns a static string, and cannot fail.

# SEE ALSO

*sheaf*(7)
