/* Fuzzes API requests and -p. Any text gives valid ports, or an error as one line of JSON. */
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#include "gateway/ports/port_table.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void check_mapping(const struct port_mapping *mapping)
{
    require(mapping->host_port && mapping->guest_port && mapping->count);
    require(mapping->guest_number < GUESTS_MAX);
    require(MAX(mapping->host_port, mapping->guest_port) + mapping->count - 1 <= UINT16_MAX);
}

static void check_refusal(int result, const struct sheaf_error *error)
{
    require(result == -EINVAL || result == -EAGAIN);
    char *reply = request_refuse(error);
    require(reply && !strchr(reply, '\n'));
    json_t *root = json_loads(reply, 0, NULL);
    const char *text = "";
    require(json_unpack(root, "{s{ss}}", "error", "desc", &text) == 0 && strstr(text, "; "));
    json_decref(root);
    free(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct network network = network_default();
    struct sheaf_error error;
    struct request request;
    size = MIN(size, REQUEST_SIZE_MAX);
    int result =
        request_parse((const char *)data, size, &network, API_DIALECT_SHEAF, &request, &error);
    if (result)
        check_refusal(result, &error);
    else if (request.verb == REQUEST_ADD)
        check_mapping(&request.mapping);

    char *text = strndup((const char *)data, size);
    result = mapping_parse(text, &network, &request.mapping, &error);
    if (result)
        check_refusal(result, &error);
    else
        check_mapping(&request.mapping);
    free(text);
    return 0;
}
