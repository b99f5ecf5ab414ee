/* Builds frames byte by byte from the RFCs, sharing no code with what is tested. */
#ifndef TESTS_SUPPORT_FRAME_BUILDER_H
#define TESTS_SUPPORT_FRAME_BUILDER_H

#include "base/address.h"
#include "support/check.h"

#define OUR_MAC "020000000001"
#define PEER_MAC "020000000002"
#define OTHER_MAC "020000000003"
#define NO_MAC "000000000000"
#define ALL_MACS "ffffffffffff"

enum {
    HOP_BY_HOP = 0,
    ICMP = 1,
    TCP = 6,
    UDP = 17,
    ROUTING = 43,
    FRAGMENT = 44,
    ICMP6 = 58,
    OPTIONS = 60,
};

struct bytes {
    size_t length;
    uint8_t data[4096];
};

/* Formats as printf() does, then reads hexadecimal pairs. Spaces are skipped. */
struct bytes hex(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct bytes join(struct bytes first, struct bytes second);
struct bytes head(struct bytes bytes, size_t length);
struct bytes tail(struct bytes bytes, size_t from);
unsigned word_at(struct bytes bytes, size_t at);

/* A stretch of one endless test stream. */
uint8_t stream_byte(size_t offset);
struct bytes stream(size_t offset, size_t length);

struct ip_address ip(const char *text);
bool is_ipv6(const char *text);

/* Four bytes or sixteen. */
struct bytes address_bytes(const char *text);

/* The ones' complement sum, in host order, added to `sum`. */
unsigned sum_of(const uint8_t *data, size_t length, unsigned sum);
unsigned pseudo_sum(const char *from, const char *to, uint8_t protocol, size_t length);

struct ip_fields {
    const char *from;
    const char *to;
    uint8_t protocol;
    uint8_t hop_limit; /* 0 for 64 */
    uint8_t ecn;
    unsigned id;         /* IPv4, as are the next two */
    unsigned flags;      /* with the offset */
    const char *options; /* hexadecimal */
};

struct bytes ip_packet(struct ip_fields ip_fields, struct bytes payload);

/* The message with its checksum, and that inside an IP packet. */
struct bytes icmp_with_checksum(const char *from, const char *to, struct bytes message);
struct bytes icmp_packet(struct ip_fields ip_fields, struct bytes message);

struct bytes fragment_packet(struct ip_fields ip_fields, size_t offset, bool more,
                             struct bytes part);

/* `before` is what precedes the target address, and `options` what follows it. */
struct bytes nd_packet(const char *from, const char *to, const char *before, const char *target,
                       const char *options);
struct bytes arp_frame(const char *to_mac, unsigned operation, const char *sender_mac,
                       const char *sender, const char *target_mac, const char *target);

void check_bytes(struct bytes actual, struct bytes expected, const char *file, int line);
#define assert_bytes(actual, ...) check_bytes(actual, __VA_ARGS__, __FILE__, __LINE__)
#define assert_address(actual, text) assert_memory_equal((actual).bytes, ip(text).bytes, 16)

#endif
