/* Parses and executes the API's JSON requests, which follow those of slirp4netns. */

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

#include "gateway/ports/port_table.h"

static bool is_port(json_int_t number)
{
    return number >= 1 && number <= UINT16_MAX;
}

static int read_addition(json_t *arguments, const struct network *network, enum api_dialect dialect,
                         struct port_mapping *mapping, struct sheaf_error *error)
{
    const char *protocol = "tcp";
    const char *host = "";
    const char *guest = "";
    json_int_t host_port;
    json_int_t guest_port;
    json_error_t cause;
    if (json_unpack_ex(arguments, &cause, JSON_STRICT, "{s?s s?s s?s sI sI}", "proto", &protocol,
                       "host_addr", &host, "guest_addr", &guest, "host_port", &host_port,
                       "guest_port", &guest_port))
        return error_set(error, -EINVAL,
                         "wrong arguments: %s; give the numbers host_port and guest_port, and "
                         "perhaps the strings proto, host_addr and guest_addr",
                         cause.text);
    if (!is_port(host_port) || !is_port(guest_port))
        return error_set(error, -EINVAL, "a port is wrong; give 1 to 65535");
    *mapping = (struct port_mapping){
        .host_port = (uint16_t)host_port, .guest_port = (uint16_t)guest_port, .count = 1};
    if (!mapping_set_protocol(mapping, protocol))
        return error_set(error, -EINVAL, "proto cannot be '%.64s'; give tcp or udp", protocol);
    if (!*host && dialect == API_DIALECT_SLIRP4NETNS)
        host = "0.0.0.0";
    if (!mapping_set_address(mapping, host))
        return error_set(error, -EINVAL,
                         "host_addr cannot be '%.64s'; give a numeric address, or none", host);
    char first[SHEAF_ADDRESS_TEXT_SIZE];
    if (!mapping_set_guest(mapping, network, guest))
        return error_set(error, -EINVAL,
                         "guest_addr '%.64s' is no guest's address; give one like %s, or leave it "
                         "out for the first guest",
                         guest, network_name_guest(network, 0, first));
    return 0;
}

static int read_request(json_t *root, const struct network *network, enum api_dialect dialect,
                        struct request *request, struct sheaf_error *error)
{
    const char *verb = "";
    json_t *arguments = json_object_get(root, "arguments");
    json_int_t id;
    json_unpack(root, "{ss}", "execute", &verb);
    if (!strcmp(verb, "add_hostfwd")) {
        request->verb = REQUEST_ADD;
        return read_addition(arguments, network, dialect, &request->mapping, error);
    }
    if (!strcmp(verb, "list_hostfwd")) {
        request->verb = REQUEST_LIST;
        return 0;
    }
    if (strcmp(verb, "remove_hostfwd"))
        return error_set(error, -EINVAL,
                         "execute cannot be '%.64s'; give add_hostfwd, list_hostfwd or "
                         "remove_hostfwd",
                         verb);
    if (json_unpack(arguments, "{sI!}", "id", &id))
        return error_set(error, -EINVAL, "wrong arguments; give the number id, and nothing else");
    *request = (struct request){.verb = REQUEST_REMOVE, .id = id};
    return 0;
}

int request_parse(const char *text, size_t length, const struct network *network,
                  enum api_dialect dialect, struct request *request, struct sheaf_error *error)
{
    json_error_t cause;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &cause);
    if (!root) {
        /* Text that is truncated inside a token gives other errors, but does not end a line. */
        const bool is_cut = !length || text[length - 1] != '\n' ||
                            json_error_code(&cause) == json_error_premature_end_of_input;
        return error_set(error, is_cut ? -EAGAIN : -EINVAL,
                         "the request is not JSON: %s; send one object", cause.text);
    }
    *request = (struct request){0};
    const int result = read_request(root, network, dialect, request, error);
    json_decref(root);
    return result;
}

/* Takes `value`, which may be NULL. */
static char *reply(const char *key, json_t *value)
{
    json_t *root = json_pack("{so}", key, value);
    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return text;
}

char *request_refuse(const struct sheaf_error *error)
{
    return reply("error", json_pack("{ss}", "desc", error->text));
}

static json_t *describe(const struct port *port)
{
    const struct port_mapping *mapping = &port->mapping;
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    char guest[SHEAF_ADDRESS_TEXT_SIZE];
    const char *host =
        mapping->on_loopback ? "localhost" : sheaf_address_format(&mapping->address, text);
    network_name_guest(&port->ports->gateway->settings.network, mapping->guest_number, guest);
    return json_pack("{sI ss ss si ss si}", "id", (json_int_t)port->id, "proto",
                     mapping->udp ? "udp" : "tcp", "host_addr", host, "host_port",
                     mapping->host_port, "guest_addr", guest, "guest_port", mapping->guest_port);
}

static json_t *list_entries(const struct ports *ports)
{
    json_t *entries = json_array();
    LIST_EACH (node, &ports->all) {
        if (json_array_append_new(entries, describe(CONTAINER_OF(node, struct port, node))) < 0) {
            json_decref(entries);
            return NULL;
        }
    }
    return entries;
}

char *request_execute(const struct request *request, enum api_dialect dialect, struct ports *ports)
{
    struct sheaf_error error;
    if (request->verb == REQUEST_LIST && dialect == API_DIALECT_SLIRP4NETNS)
        return reply("entries", list_entries(ports));
    if (request->verb == REQUEST_LIST)
        return reply("return", json_pack("{so}", "entries", list_entries(ports)));
    if (request->verb == REQUEST_ADD) {
        const json_int_t id = ports_add(ports, &request->mapping, &error);
        return id < 0 ? request_refuse(&error) : reply("return", json_pack("{sI}", "id", id));
    }
    if (ports_remove(ports, request->id, request->id))
        return reply("return", json_object());
    error_set(&error, 0, "no port has the id %" PRId64 "; see list_hostfwd", request->id);
    return request_refuse(&error);
}
