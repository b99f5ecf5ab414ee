/* `sheaf gateway` serves the guests on the links that the user names, until a signal ends it. */
#include "cli/commands.h"
#include "cli/gateway/options.h"

static const char usage[] =
    "Usage: sheaf gateway [OPTION]... --link SPEC...\n"
    "Give virtual machines and other guests a network, without root: NAT over the\n"
    "host's sockets, DHCP, DNS and port forwarding. Each link is one guest, and so is\n"
    "each frontend of a listening ring.\n";

enum status gateway_command(int count, char **words)
{
    return (enum status)gateway_options_run(count, words, usage, NULL);
}
