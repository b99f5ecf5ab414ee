#include "wire/icmp.h"

#include <errno.h>

#include "base/util.h"

#define CODE_HOP_LIMIT 0
#define CODE_UNKNOWN_HEADER 1

void icmp_error_emit(enum icmp_error_kind kind, bool is_ipv6, size_t pointer,
                     uint8_t bytes[ICMP_HEADER_SIZE])
{
    /* Type and code, for IPv4 and for IPv6. */
    static const uint8_t kinds[][2][2] = {
        [ICMP_ERROR_PORT] = {{ICMP4_UNREACHABLE, 3}, {ICMP6_UNREACHABLE, 4}},
        [ICMP_ERROR_REASSEMBLY_TIME] = {{ICMP4_TIME_EXCEEDED, 1}, {ICMP6_TIME_EXCEEDED, 1}},
        [ICMP_ERROR_NO_ROUTE] = {{ICMP4_UNREACHABLE, 0}, {ICMP6_UNREACHABLE, 0}},
        [ICMP_ERROR_NO_HOST] = {{ICMP4_UNREACHABLE, 1}, {ICMP6_UNREACHABLE, 3}},
        [ICMP_ERROR_PROHIBITED] = {{ICMP4_UNREACHABLE, 13}, {ICMP6_UNREACHABLE, 1}},
        [ICMP_ERROR_HOP_LIMIT] = {{ICMP4_TIME_EXCEEDED, 0}, {ICMP6_TIME_EXCEEDED, 0}},
        [ICMP_ERROR_SOURCE_ROUTE] = {{ICMP4_UNREACHABLE, 5}, {ICMP6_UNREACHABLE, 5}},
        [ICMP_ERROR_SCOPE] = {{ICMP4_UNREACHABLE, 13}, {ICMP6_UNREACHABLE, 2}},
        [ICMP_ERROR_TOO_BIG] = {{ICMP4_UNREACHABLE, 4}, {ICMP6_TOO_BIG, 0}},
        [ICMP_ERROR_PROTOCOL] = {{ICMP4_UNREACHABLE, 2}, {ICMP6_PARAMETER_PROBLEM, 1}},
        [ICMP_ERROR_FIELD] = {{ICMP4_PARAMETER_PROBLEM, 0}, {ICMP6_PARAMETER_PROBLEM, 0}},
        [ICMP_ERROR_OPTION] = {{ICMP4_PARAMETER_PROBLEM, 0}, {ICMP6_PARAMETER_PROBLEM, 2}},
        [ICMP_ERROR_HEADERS_CUT] = {{ICMP4_PARAMETER_PROBLEM, 0}, {ICMP6_PARAMETER_PROBLEM, 3}},
        [ICMP_ERROR_HEADERS_LONG] = {{ICMP4_PARAMETER_PROBLEM, 0}, {ICMP6_PARAMETER_PROBLEM, 7}},
        [ICMP_ERROR_HEADERS_MANY] = {{ICMP4_PARAMETER_PROBLEM, 0}, {ICMP6_PARAMETER_PROBLEM, 8}},
    };
    memset(bytes, 0, ICMP_HEADER_SIZE);
    memcpy(bytes, kinds[kind][is_ipv6], 2);
    if (is_ipv6 || kind == ICMP_ERROR_TOO_BIG)
        store32(bytes + 4, (uint32_t)pointer);
    else if (bytes[0] == ICMP4_PARAMETER_PROBLEM)
        bytes[4] = (uint8_t)pointer;
}

bool icmp_type_is_error(bool is_ipv6, uint8_t type)
{
    if (is_ipv6)
        return type < ICMP6_ECHO || type == ICMP6_REDIRECT;
    return type == ICMP4_UNREACHABLE || type == ICMP4_SOURCE_QUENCH || type == ICMP4_REDIRECT ||
           type == ICMP4_TIME_EXCEEDED || type == ICMP4_PARAMETER_PROBLEM;
}

int icmp_error_parse(const uint8_t bytes[ICMP_HEADER_SIZE], bool is_ipv6, uint32_t *mtu)
{
    static const int unreachable4[] = {ENETUNREACH,  EHOSTUNREACH, ENOPROTOOPT,  ECONNREFUSED,
                                       EMSGSIZE,     EHOSTUNREACH, ENETUNREACH,  EHOSTUNREACH,
                                       EHOSTUNREACH, ENETUNREACH,  EHOSTUNREACH, ENETUNREACH};
    static const int unreachable6[] = {ENETUNREACH,  EACCES, EHOSTUNREACH, EHOSTUNREACH,
                                       ECONNREFUSED, EACCES, EACCES};
    const uint8_t type = bytes[0];
    const uint8_t code = bytes[1];
    int error = 0;
    if (type == (is_ipv6 ? ICMP6_TIME_EXCEEDED : ICMP4_TIME_EXCEEDED))
        error = code == CODE_HOP_LIMIT ? EHOSTUNREACH : 0;
    else if (!is_ipv6 && type == ICMP4_UNREACHABLE)
        error = code < ARRAY_LENGTH(unreachable4) ? unreachable4[code] : EHOSTUNREACH;
    else if (!is_ipv6)
        error = type == ICMP4_PARAMETER_PROBLEM ? EPROTO : 0;
    else if (type == ICMP6_UNREACHABLE)
        error = code < ARRAY_LENGTH(unreachable6) ? unreachable6[code] : EHOSTUNREACH;
    else if (type == ICMP6_TOO_BIG)
        error = EMSGSIZE;
    else if (type < ICMP6_ECHO) /* RFC 4443 2.4: also an error of unknown type is passed on */
        error =
            type == ICMP6_PARAMETER_PROBLEM && code == CODE_UNKNOWN_HEADER ? ENOPROTOOPT : EPROTO;
    const uint32_t reported_mtu = is_ipv6 ? load32(bytes + 4) : load16(bytes + 6);
    *mtu = error == EMSGSIZE ? reported_mtu : 0;
    return -error;
}

bool icmp_error_is_hard(const uint8_t bytes[ICMP_HEADER_SIZE], bool is_ipv6)
{
    /* A bit for each code that says only that a network or a host cannot be reached now. */
    const unsigned soft_codes = is_ipv6 ? 0x000d : 0x1823;
    if (bytes[0] == (is_ipv6 ? ICMP6_UNREACHABLE : ICMP4_UNREACHABLE))
        return bytes[1] < 16 && !(soft_codes >> bytes[1] & 1);
    return bytes[0] != (is_ipv6 ? ICMP6_TIME_EXCEEDED : ICMP4_TIME_EXCEEDED);
}

bool icmp_quote_parse(const uint8_t *bytes, size_t length, bool is_ipv6, struct icmp_quote *quote)
{
    size_t size = 0;
    if (is_ipv6) {
        if (length < IPV6_HEADER_SIZE || !ipv6_parse(bytes, &quote->header) ||
            !ipv6_skip_extensions(bytes + IPV6_HEADER_SIZE, length - IPV6_HEADER_SIZE,
                                  &quote->header.protocol, &size))
            return false;
        size += IPV6_HEADER_SIZE;
    } else {
        if (length < IPV4_HEADER_SIZE || !ipv4_parse(bytes, &quote->header) ||
            quote->header.fragment.offset != 0)
            return false;
        size = ipv4_header_size(bytes);
    }
    if (size + ICMP_QUOTED_TRANSPORT > length)
        return false;
    quote->transport = bytes + size;
    return true;
}
