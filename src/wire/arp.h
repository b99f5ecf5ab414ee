/* This module parses and writes ARP messages for IPv4 over Ethernet (RFC 826). */
#ifndef WIRE_ARP_H
#define WIRE_ARP_H

#include "wire/ethernet.h"

#define ARP_SIZE 28

struct arp_message {
    bool is_reply;
    struct mac_address sender_mac;
    struct mac_address target_mac;
    struct ip_address sender;
    struct ip_address target;
};

/* False unless it is a request or a reply about IPv4 and Ethernet. */
bool arp_parse(const uint8_t bytes[ARP_SIZE], struct arp_message *message);
void arp_emit(const struct arp_message *message, uint8_t bytes[ARP_SIZE]);

#endif
