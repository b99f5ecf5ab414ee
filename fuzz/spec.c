/* Link specs: any text gives a spec within its limits, or one clean line with a cure. */
#include <errno.h>
#include <stdlib.h>

#include "config/spec.h"
#include "link/impair.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void check_spec(const struct spec *spec)
{
    const uint32_t mtu = spec->settings.mtu;
    require((spec->name[0] != 0) == (spec->kind != SPEC_LOOP) &&
            strlen(spec->name) <= SPEC_NAME_MAX);
    require(!mtu || (mtu >= LINK_MTU_MIN && mtu <= LINK_MTU_MAX));
    require(!(spec->settings.mac.bytes[0] & 1));
    require(spec->kind == SPEC_RING || !(spec->listen || spec->receive_copy));
    require(spec->address_count <= SPEC_ADDRESSES_MAX);
    require(spec->gateway_count <= ARRAY_LENGTH(spec->gateways));
    for (size_t i = 0; i < spec->address_count; i++)
        require(spec->addresses[i].prefix_length <= 128);
    require(spec->impairment.delay <= IMPAIR_DELAY_MAX);
    require(spec->impairment.loss <= IMPAIR_CERTAIN && spec->impairment.reorder <= IMPAIR_CERTAIN);
}

static void check_failure(const struct sheaf_error *error)
{
    require(strstr(error->text, "; ") && strlen(error->text) < sizeof error->text - 1);
    for (const char *at = error->text; *at; at++)
        require((unsigned char)*at >= ' ' && *at != 0x7f);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    struct spec spec;
    struct sheaf_error error;
    const int result = spec_parse(text, &spec, &error);
    require(result == 0 || result == -EINVAL);
    if (result)
        check_failure(&error);
    else
        check_spec(&spec);
    free(text);
    return 0;
}
