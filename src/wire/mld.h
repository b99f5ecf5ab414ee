/* This module parses and writes MLD messages of both versions, from their ICMPv6 header on. */
#ifndef WIRE_MLD_H
#define WIRE_MLD_H

#include "wire/icmp.h"

#define MLD1_SIZE 24U
#define MLD2_RECORD_SIZE 20U

enum mld_record {
    MLD_IS_LISTENING = 2, /* excludes no source */
    MLD_STOPS_LISTENING = 3,
    MLD_STARTS_LISTENING = 4,
};

struct mld_query {
    bool is_version_1;
    uint32_t response_milliseconds;
    struct ip_address group; /* unspecified for all */
};

bool mld_query_parse(const uint8_t *bytes, size_t length, struct mld_query *query);

/* Both leave the checksum 0 and return the size. */
size_t mld1_report_emit(enum mld_record record, const struct ip_address *group,
                        uint8_t bytes[MLD1_SIZE]);
size_t mld2_report_emit(enum mld_record record, const struct ip_address *groups, size_t count,
                        uint8_t *bytes);

/* The hop-by-hop header that goes before every message. */
void mld_router_alert_emit(uint8_t bytes[IPV6_EXTENSION_MIN]);

#endif
