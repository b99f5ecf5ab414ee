/* Preloaded, it stands for a kernel that has no memory to enlarge a socket's send buffer. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    if (level == SOL_SOCKET && optname == SO_SNDBUF)
        return 0;
    return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}
