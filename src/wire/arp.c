#include "wire/arp.h"

enum {
    OPERATION_AT = 6,
    SENDER_AT = 8,
    TARGET_AT = 18,
};

enum {
    REQUEST = 1,
    REPLY = 2,
};

static const uint8_t ethernet_and_ipv4[OPERATION_AT] = {0, 1, 8, 0, MAC_SIZE, IPV4_ADDRESS_SIZE};

bool arp_parse(const uint8_t bytes[ARP_SIZE], struct arp_message *message)
{
    const uint16_t operation = load16(bytes + OPERATION_AT);
    if (memcmp(bytes, ethernet_and_ipv4, sizeof ethernet_and_ipv4) != 0 ||
        (operation != REQUEST && operation != REPLY))
        return false;
    message->is_reply = operation == REPLY;
    message->sender_mac = mac_load(bytes + SENDER_AT);
    message->sender = ip_from_v4(bytes + SENDER_AT + MAC_SIZE);
    message->target_mac = mac_load(bytes + TARGET_AT);
    message->target = ip_from_v4(bytes + TARGET_AT + MAC_SIZE);
    return true;
}

static void emit_host(uint8_t *bytes, const struct mac_address *mac, const struct ip_address *ip)
{
    memcpy(bytes, mac->bytes, MAC_SIZE);
    memcpy(bytes + MAC_SIZE, ip->bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
}

void arp_emit(const struct arp_message *message, uint8_t bytes[ARP_SIZE])
{
    memcpy(bytes, ethernet_and_ipv4, sizeof ethernet_and_ipv4);
    store16(bytes + OPERATION_AT, message->is_reply ? REPLY : REQUEST);
    emit_host(bytes + SENDER_AT, &message->sender_mac, &message->sender);
    emit_host(bytes + TARGET_AT, &message->target_mac, &message->target);
}
