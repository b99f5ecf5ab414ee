/* Any line of /proc is refused, or gives a socket or a state that `sheaf stat` can print. */
#include "cli/stat/proc_lines.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *line = strndup(size ? (const char *)data : "", size);
    struct kernel_socket socket;
    enum connection_state state;
    if (line && kernel_socket_parse(line, &socket) && !*kernel_socket_state_name(&socket))
        abort();
    if (line && connection_state_parse(line, &state) && state >= CONNECTION_STATE_COUNT)
        abort();
    free(line);
    return 0;
}
