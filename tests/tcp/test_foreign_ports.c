/* A stack that shares its link keeps off the ports of the others. */
#include "api/links.h"
#include "link/link.h"
#include "support/drill.h"

DRILL(only_a_port_that_no_other_stack_uses_is_chosen)
{
    static uint8_t ports[65536 / 8];
    memset(ports, 0xff, sizeof ports);
    drill_begin((struct drill_setup){0});
    stack_link(drill.link)->device->foreign_ports = ports;
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_connect(drill.socket, &drill.peer), -EADDRNOTAVAIL);
    ports[40003 / 8] ^= 1 << 40003 % 8;
    assert_int_equal(sheaf_connect(drill.socket, &drill.peer), 0);
    sheaf_socket_endpoints(drill.socket, &drill.local, NULL);
    assert_int_equal(drill.local.port, 40003);
    expect("S 0");
}

int main(void)
{
    return drill_run();
}
