#include "wire/mld.h"

#define MLD2_QUERY_MIN 28U
#define FLOATING_CODE 0x8000U

bool mld_query_parse(const uint8_t *bytes, size_t length, struct mld_query *query)
{
    if (length != MLD1_SIZE && length < MLD2_QUERY_MIN)
        return false;
    const uint32_t code = load16(bytes + 4);
    query->is_version_1 = length == MLD1_SIZE;
    query->response_milliseconds = code;
    if (!query->is_version_1 && code >= FLOATING_CODE)
        query->response_milliseconds = ((code & 0xfff) | 0x1000) << (((code >> 12) & 7) + 3);
    query->group = ip_load(bytes + ICMP_HEADER_SIZE);
    return true;
}

size_t mld1_report_emit(enum mld_record record, const struct ip_address *group,
                        uint8_t bytes[MLD1_SIZE])
{
    memset(bytes, 0, ICMP_HEADER_SIZE);
    bytes[0] = record == MLD_STOPS_LISTENING ? ICMP6_MLD1_DONE : ICMP6_MLD1_REPORT;
    memcpy(bytes + ICMP_HEADER_SIZE, group->bytes, sizeof group->bytes);
    return MLD1_SIZE;
}

size_t mld2_report_emit(enum mld_record record, const struct ip_address *groups, size_t count,
                        uint8_t *bytes)
{
    const size_t size = ICMP_HEADER_SIZE + count * MLD2_RECORD_SIZE;
    memset(bytes, 0, size);
    bytes[0] = ICMP6_MLD2_REPORT;
    store16(bytes + 6, (uint16_t)count);
    for (size_t i = 0; i < count; i++) {
        uint8_t *at = bytes + ICMP_HEADER_SIZE + i * MLD2_RECORD_SIZE;
        at[0] = (uint8_t)record;
        memcpy(at + 4, groups[i].bytes, sizeof groups[i].bytes);
    }
    return size;
}

void mld_router_alert_emit(uint8_t bytes[IPV6_EXTENSION_MIN])
{
    static const uint8_t header[IPV6_EXTENSION_MIN] = {PROTOCOL_ICMPV6, 0, 5, 2, 0, 0, 1, 0};
    memcpy(bytes, header, sizeof header);
}
