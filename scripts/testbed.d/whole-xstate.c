/* Preloaded into User-Mode Linux. Before version 6.13 it keeps a fixed amount of a process's floating-point state, and
 * the host refuses to set less than all of it. On a processor with AMX, which has more, the guest then cannot boot.
 * So the state is padded with zeros: the guest uses none of the rest, and the host ignores what is too much. */
#define _GNU_SOURCE
#include <elf.h>
#include <linux/ptrace.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static char whole[1 << 16];

long ptrace(int request, int pid, long address, void *data)
{
    struct iovec *given = data, padded = {whole, sizeof whole};
    long word;

    if (request == PTRACE_SETREGSET && address == NT_X86_XSTATE) {
        memcpy(whole, given->iov_base, given->iov_len);
        data = &padded;
    }
    /* The system call stores the word that the C library's function returns. */
    if (request >= PTRACE_PEEKTEXT && request <= PTRACE_PEEKUSR)
        return syscall(SYS_ptrace, request, pid, address, &word) < 0 ? -1 : word;
    return syscall(SYS_ptrace, request, pid, address, data);
}
