"""libc's other ways to a socket under `sheaf exec --link`, against the kernel."""

import subprocess

import pytest
from call_cases import CASES
from harness import BACK, PORT, line
from preloading import run_exec, run_python
from test_exec_waiting import run_case


@pytest.mark.parametrize("case", CASES)
def test_calls(world, case):
    run_case(world, "call_cases.py", case)


def test_links_that_lack_descriptors_give_emfile_and_open_later(world):
    source = f"""
        import errno, os, resource, socket
        listener, held = socket.socket(), []
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        try:
            while True:
                held.append(os.dup(0))
        except OSError:
            pass
        while True:
            try:
                listener.bind(("{BACK}", 0))
                break
            except OSError as error:
                assert error.errno == errno.EMFILE, error
                os.close(held.pop())
        for fd in held:
            os.close(fd)
        listener.listen()
        socket.create_connection(listener.getsockname())
    """
    run_python(world, source, world.back()).finish(
        0, f"({line('Too many open files')})+"
    )


@pytest.mark.peers
@pytest.mark.parametrize("synchronised", ["true", "false"])
def test_cpp_streams(world, synchronised):
    source = f"""
        #include <arpa/inet.h>
        #include <iostream>
        #include <string>
        #include <unistd.h>

        int main()
        {{
            std::ios::sync_with_stdio({synchronised});
            sockaddr_in peer = {{AF_INET, htons({PORT}), {{inet_addr("{BACK}")}}}};
            const int fd = socket(AF_INET, SOCK_STREAM, 0);
            dup2(fd, STDIN_FILENO);
            if (connect(fd, reinterpret_cast<sockaddr *>(&peer), sizeof peer) < 0)
                return 1;
            dup2(fd, STDOUT_FILENO);
            std::string word;
            std::cin >> word;
            std::cout << word << std::endl << "at exit";
        }}
    """
    program = world.lab.folder / "streams"
    subprocess.run(
        ["g++", "-xc++", "-o", program, "-"], input=source.encode(), check=True
    )
    server = f"""
        import socket
        listener = socket.create_server(("{BACK}", {PORT}))
        print("listening")
        with listener.accept()[0] as end:
            end.sendall(b"hello world")
            print(end.makefile().read())
    """
    server = run_python(world, server, world.back()).wait_for("listening")
    assert run_exec(world, [program], world.front()).finish() == ""
    assert server.finish() == "listening\nhello\nat exit\n"
