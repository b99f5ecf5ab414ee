/* Answers DHCP requests (RFC 2131, RFC 2132). It has one address to give, and so keeps no state. */
#include "gateway/autoconf/server.h"

#include "wire/prefix.h"

#define MAGIC_COOKIE 0x63825363U
#define HARDWARE_ADDRESS_MAX 16
#define BOOTP_SIZE 300 /* some clients take nothing shorter (RFC 1542 2.1) */

enum field {
    AT_OPERATION = 0,
    AT_HARDWARE_LENGTH = 2,
    AT_HOPS = 3,
    AT_SECONDS = 8,
    AT_CLIENT_ADDRESS = 12,
    AT_YOUR_ADDRESS = 16,
    AT_NEXT_SERVER = 20,
    AT_RELAY = 24,
    AT_SERVER_NAME = 44,
    AT_FILE = 108,
    AT_COOKIE = 236,
    AT_OPTIONS = 240,
};

enum operation {
    BOOT_REQUEST = 1,
    BOOT_REPLY = 2,
};

enum type {
    DISCOVER = 1,
    OFFER,
    REQUEST,
    DECLINE,
    ACK,
    NAK,
    RELEASE,
    INFORM,
};

enum option {
    OPTION_PAD = 0,
    OPTION_SUBNET_MASK = 1,
    OPTION_ROUTER = 3,
    OPTION_RESOLVER = 6,
    OPTION_MTU = 26,
    OPTION_BROADCAST = 28,
    OPTION_REQUESTED_ADDRESS = 50,
    OPTION_LEASE_TIME = 51,
    OPTION_OVERLOAD = 52,
    OPTION_TYPE = 53,
    OPTION_SERVER = 54,
    OPTION_CLIENT_ID = 61,
    OPTION_END = 255,
};

enum overload {
    OVERLOAD_FILE = 0x1,
    OVERLOAD_SERVER_NAME = 0x2,
};

/* Addresses are numbers, and 0 if absent. */
struct request {
    const uint8_t *bytes;
    uint8_t type;
    uint8_t overload;
    uint32_t client_address;
    uint32_t requested_address;
    uint32_t server;
    const uint8_t *client_id; /* the whole option, or NULL */
};

/* ---- Reading ---- */

static bool read_option(const uint8_t *option, struct request *request)
{
    const uint8_t length = option[1];
    const uint8_t *value = option + 2;
    switch (option[0]) {
    case OPTION_TYPE:
    case OPTION_OVERLOAD:
        if (length == 1)
            *(option[0] == OPTION_TYPE ? &request->type : &request->overload) = value[0];
        return length == 1;
    case OPTION_REQUESTED_ADDRESS:
    case OPTION_SERVER:
        if (length == IPV4_ADDRESS_SIZE)
            *(option[0] == OPTION_SERVER ? &request->server : &request->requested_address) =
                load32(value);
        return length == IPV4_ADDRESS_SIZE;
    case OPTION_CLIENT_ID:
        request->client_id = option;
        return true;
    default:
        return true;
    }
}

static bool read_options(struct request *request, size_t at, size_t end)
{
    const uint8_t *bytes = request->bytes;
    while (at < end && bytes[at] != OPTION_END) {
        if (bytes[at] == OPTION_PAD) {
            at++;
            continue;
        }
        if (at + 2 > end || at + 2 + bytes[at + 1] > end || !read_option(bytes + at, request))
            return false;
        at += 2U + bytes[at + 1];
    }
    return true;
}

/* A relayed request comes from another network, for which there is no address. */
static bool read_request(const uint8_t *bytes, size_t length, struct request *request)
{
    if (length < AT_OPTIONS || bytes[AT_OPERATION] != BOOT_REQUEST ||
        bytes[AT_HARDWARE_LENGTH] > HARDWARE_ADDRESS_MAX || load32(bytes + AT_RELAY) != 0 ||
        load32(bytes + AT_COOKIE) != MAGIC_COOKIE)
        return false;
    *request =
        (struct request){.bytes = bytes, .client_address = load32(bytes + AT_CLIENT_ADDRESS)};
    if (!read_options(request, AT_OPTIONS, length))
        return false;
    const uint8_t overload = request->overload;
    return (!(overload & OVERLOAD_FILE) || read_options(request, AT_FILE, AT_COOKIE)) &&
           (!(overload & OVERLOAD_SERVER_NAME) || read_options(request, AT_SERVER_NAME, AT_FILE));
}

/* ---- Writing ---- */

static uint32_t number_of(const struct sheaf_address *address)
{
    return load32(address->bytes + IPV4_MAPPED_OFFSET);
}

static uint32_t mask_of(const struct subnet *subnet)
{
    return (uint32_t)(UINT64_MAX << (32 - subnet->prefix_length));
}

static uint8_t *add_option(struct dhcp_reply *reply, enum option option, uint8_t length)
{
    uint8_t *start = reply->bytes + reply->length;
    start[0] = (uint8_t)option;
    start[1] = length;
    reply->length += 2U + length;
    return start + 2;
}

static void add_number(struct dhcp_reply *reply, enum option option, uint32_t number)
{
    store32(add_option(reply, option, sizeof number), number);
}

static void add_network(struct dhcp_reply *reply, const struct subnet *subnet, uint16_t mtu)
{
    add_number(reply, OPTION_SUBNET_MASK, mask_of(subnet));
    add_number(reply, OPTION_ROUTER, number_of(&subnet->gateway));
    if (address_is_set(&subnet->resolver))
        add_number(reply, OPTION_RESOLVER, number_of(&subnet->resolver));
    add_number(reply, OPTION_BROADCAST, number_of(&subnet->guest) | ~mask_of(subnet));
    store16(add_option(reply, OPTION_MTU, sizeof mtu), mtu);
}

/* RFC 2131 4.1. A client without an address gets a broadcast, which every client can take. */
static void start_reply(const struct request *request, enum type type, struct dhcp_reply *reply)
{
    const uint32_t client_address = type == ACK ? request->client_address : 0;
    uint8_t destination[IPV4_ADDRESS_SIZE];
    store32(destination, client_address ? client_address : UINT32_MAX);
    *reply = (struct dhcp_reply){.destination.port = DHCP_CLIENT_PORT, .length = AT_OPTIONS};
    reply->destination.address = address_from_ip(ip_from_v4(destination));
    memcpy(reply->bytes, request->bytes, AT_SERVER_NAME);
    reply->bytes[AT_OPERATION] = BOOT_REPLY;
    reply->bytes[AT_HOPS] = 0;
    store16(reply->bytes + AT_SECONDS, 0);
    store32(reply->bytes + AT_CLIENT_ADDRESS, client_address);
    store32(reply->bytes + AT_YOUR_ADDRESS, 0);
    store32(reply->bytes + AT_NEXT_SERVER, 0);
    store32(reply->bytes + AT_COOKIE, MAGIC_COOKIE);
    *add_option(reply, OPTION_TYPE, 1) = (uint8_t)type;
}

static void write_reply(const struct request *request, enum type type, const struct subnet *subnet,
                        uint16_t mtu, struct dhcp_reply *reply)
{
    const uint8_t *id = request->client_id;
    start_reply(request, type, reply);
    add_number(reply, OPTION_SERVER, number_of(&subnet->gateway));
    if (type != NAK && request->type != INFORM) {
        store32(reply->bytes + AT_YOUR_ADDRESS, number_of(&subnet->guest));
        add_number(reply, OPTION_LEASE_TIME, DHCP_LEASE_SECONDS);
    }
    if (type != NAK)
        add_network(reply, subnet, mtu);
    if (id) /* RFC 6842. Even the longest fits. */
        memcpy(add_option(reply, OPTION_CLIENT_ID, id[1]), id + 2, id[1]);
    reply->bytes[reply->length++] = OPTION_END;
    reply->length = MAX(reply->length, BOOTP_SIZE);
}

/* ---- Deciding ---- */

/* The type of the reply, or 0 for none. A release needs none, since no lease is recorded. */
static enum type choose_reply(const struct request *request, const struct subnet *subnet)
{
    const uint32_t guest = number_of(&subnet->guest);
    const uint32_t client = request->client_address;
    const uint32_t wanted = request->requested_address ? request->requested_address : client;
    switch (request->type) {
    case DISCOVER:
        return OFFER;
    case REQUEST:
        return wanted == guest && (!client || client == guest) ? ACK : NAK;
    case INFORM:
        return ((client ^ guest) & mask_of(subnet)) == 0 ? ACK : 0;
    default:
        return 0;
    }
}

enum dhcp_outcome dhcp_answer(const struct subnet *subnet, uint16_t mtu, const uint8_t *message,
                              size_t length, struct dhcp_reply *reply)
{
    struct request request;
    if (!read_request(message, length, &request) ||
        (request.server && request.server != number_of(&subnet->gateway)))
        return DHCP_SILENT;
    if (request.type == DECLINE && request.requested_address == number_of(&subnet->guest))
        return DHCP_DECLINED;
    const enum type type = choose_reply(&request, subnet);
    if (!type)
        return DHCP_SILENT;
    write_reply(&request, type, subnet, mtu, reply);
    return DHCP_REPLY;
}
