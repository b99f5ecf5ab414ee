/* A line is told once for each format, so each resource has a single one. */
#include "gateway/shortage.h"

void shortage_tell_of_descriptors(struct gateway *gateway, const char *refused)
{
    gateway_report_once(gateway, "refused %s: out of descriptors; raise 'ulimit -Hn'", refused);
}
