/* Tests that a stack which shares its link avoids the ports of the other stacks. */
#include "api/links.h"
#include "link/link.h"
#include "support/packet_script.h"

SCRIPT_TEST(only_a_port_that_no_other_stack_uses_is_chosen)
{
    static uint8_t ports[65536 / 8];
    memset(ports, 0xff, sizeof ports);
    script_begin((struct script_setup){0});
    stack_link(script.link)->device->foreign_ports = ports;
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EADDRNOTAVAIL);
    ports[40003 / 8] ^= 1 << 40003 % 8;
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    sheaf_socket_endpoints(script.socket, &script.local, NULL);
    assert_int_equal(script.local.port, 40003);
    expect("S 0");
}

int main(void)
{
    return script_run();
}
