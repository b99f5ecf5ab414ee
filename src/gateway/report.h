/* Passes the gateway's messages for the user to its caller, one printable line each. */
#ifndef GATEWAY_REPORT_H
#define GATEWAY_REPORT_H

#include <stdbool.h>

#define REPORTED_FORMATS_MAX 64 /* more than there are calls of gateway_report_once() */

struct gateway;

void gateway_report(const struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The same, but only the first time for each `format`, which must be a literal. */
void gateway_report_once(struct gateway *gateway, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/*
 * If `error` means that the host has run out of something, reports that once for each resource.
 * `refused` names what was refused first, like "a DNS query".
 */
void gateway_report_exhaustion(struct gateway *gateway, const char *refused, int error);

#endif
