#include "cli/commands.h"
#include "cli/gateway/options.h"

static const char usage[] =
    "Usage: sheaf gateway [OPTION]... --link SPEC...\n"
    "Give virtual machines and other guests a network, without root: NAT over the\n"
    "host's sockets, DHCP, DNS and port forwarding. Each link is one guest, and so is\n"
    "each frontend of a listening ring.\n";

enum status gateway_command(int count, char **words)
{
    struct gateway_options options;
    enum status status = gateway_options_parse(&options, count, words, false, usage);
    if (status == STATUS_DONE && !options.help)
        status = daemon_main(&options.daemon);
    gateway_options_free(&options);
    return status;
}
