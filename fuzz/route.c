/* A route either parses to a network of its gateway's family, or is refused with a cure. */
#include "config/route.h"

#include <stdlib.h>

#include "wire/prefix.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup(size ? (const char *)data : "", size);
    struct route_spec route;
    struct sheaf_error error = {0};
    if (text && route_parse(text, &route, &error)) {
        const unsigned length = route.prefix_length + ip_family_bits(&route.gateway);
        if (length > IP_BITS || ip_is_v4(&route.prefix) != ip_is_v4(&route.gateway))
            abort();
        const struct ip_address network = ip_prefix(&route.prefix, length);
        if (!ip_equal(&network, &route.prefix))
            abort();
    } else if (text && !strstr(error.text, "; ")) {
        abort();
    }
    free(text);
    return 0;
}
