/* What each supervisor runs in the benchmark. It is C so that its own start costs next to nothing,
 * and it is set by variables so that it can be a service's `run` file with no shell before it.
 *
 * BEACONS  the file to which it adds its PID and the monotonic clock
 * LINES    how many numbered lines of 100 bytes it then prints
 * NOTIFY   whether it says on descriptor 3 that it is ready, as s6 wants
 *
 * With its own path as its argument, it is the least that a supervisor can be, and runs that again and
 * again. s6 passes the service's name instead.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LINE = 100, DIGITS = 10, LINES_A_WRITE = 640 };

extern char **environ;

static void print_lines(long count) {
    static char block[LINES_A_WRITE][LINE];
    memset(block, 'x', sizeof block);
    for (long next = 0; next < count;) {
        size_t filled = 0;
        for (; filled < LINES_A_WRITE && next < count; filled++, next++) {
            long rest = next;
            for (int digit = DIGITS; digit-- > 0; rest /= 10) block[filled][digit] = '0' + rest % 10;
            block[filled][LINE - 1] = '\n';
        }
        if (fwrite(block, LINE, filled, stdout) != filled) exit(1);
    }
}

int main(int argc, char **argv) {
    for (pid_t child; argc > 1 && argv[1][0] == '/'; waitpid(child, NULL, 0)) {
        if (posix_spawn(&child, argv[1], NULL, NULL, argv + 1, environ)) return 1;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int beacons = open(getenv("BEACONS"), O_WRONLY | O_APPEND);
    if (dprintf(beacons, "%10d %010ld%09ld\n", getpid(), now.tv_sec, now.tv_nsec) < 0) return 1;
    close(beacons);
    if (getenv("NOTIFY") && write(3, "\n", 1) < 0) return 1;
    setvbuf(stdout, NULL, _IONBF, 0);
    print_lines(atol(getenv("LINES")));
    for (;;) pause();
}
