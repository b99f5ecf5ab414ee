/*
 * Times the library's calls on a loop link, or the nearest calls of Linux on its loopback device,
 * while COUNT connections, UDP sockets, routes and timers exist. Reports nanoseconds for each.
 */
#include <string.h>

#include <sheaf/host.h>

#include "calls.h"

uint8_t call_data[CALL_DATA_MAX];

int main(int argc, char **argv)
{
    arguments_expect(argc, "SECONDS sheaf|linux COUNT");
    const struct call_set *set = strcmp(argv[2], "linux") == 0 ? &linux_calls : &sheaf_calls;
    const uint64_t duration = argument_duration(argv[1]) / sheaf_calls.count;
    set->prepare((size_t)argument_number(argv[3], UINT16_MAX));
    for (const struct call *call = set->calls; call < set->calls + set->count; call++) {
        call->run(call->size);
        const uint64_t start = sheaf_now();
        uint64_t done = 0;
        while (sheaf_now() - start < duration) {
            for (const uint64_t end = done + 1 + done / 4; done < end; done++)
                call->run(call->size);
        }
        report(call->name, (double)(sheaf_now() - start) / (double)done);
    }
    return 0;
}
