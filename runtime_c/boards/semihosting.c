/* The system calls that stdio, malloc() and exit() of newlib and of picolibc need, through Arm semihosting.
 * A file descriptor is the semihosting handle plus FIRST_FILE; lower descriptors are the console. */
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/types.h>

#ifdef __PICOLIBC__
#define SYSTEM_CALL(name) name
#else
#define SYSTEM_CALL(name) _##name
#endif

#define FIRST_FILE 3
#define APPLICATION_EXIT 0x20026
#define MIN_STACK_BYTES 0x10000

enum {
    SYS_OPEN = 1,
    SYS_CLOSE = 2,
    SYS_WRITE = 5,
    SYS_READ = 6,
    SYS_EXIT_EXTENDED = 32
};
enum {
    MODE_BINARY = 1,
    MODE_UPDATE = 2,
    MODE_WRITE = 4,
    MODE_APPEND = 8
};

extern char end[], machine_stack_top[];

static int call_host(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    register int r0 __asm__("r0") = operation;
    register const uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int open_handle(const char *path, int mode)
{
    return call_host(SYS_OPEN, (uintptr_t)path, mode, strlen(path));
}

/* The mode in which ":tt" is opened selects standard input, output or error. */
static int get_handle(int descriptor)
{
    static int console[FIRST_FILE];
    if (descriptor >= FIRST_FILE) {
        return descriptor - FIRST_FILE;
    }
    if (!console[descriptor]) {
        console[descriptor] = open_handle(":tt", descriptor * MODE_WRITE);
    }
    return console[descriptor];
}

int SYSTEM_CALL(open)(const char *path, int flags, ...)
{
    const int mode = flags & O_APPEND ? MODE_APPEND : flags & O_TRUNC ? MODE_WRITE : 0;
    const int handle =
        open_handle(path, mode | MODE_BINARY | ((flags & O_ACCMODE) == O_RDWR ? MODE_UPDATE : 0));
    return handle < 0 ? -1 : handle + FIRST_FILE;
}

int SYSTEM_CALL(close)(int descriptor)
{
    return descriptor < FIRST_FILE ? 0 : call_host(SYS_CLOSE, get_handle(descriptor), 0, 0);
}

/* SYS_READ and SYS_WRITE return the number of bytes that were not transferred. */
ssize_t SYSTEM_CALL(read)(int descriptor, void *data, size_t size)
{
    return size - call_host(SYS_READ, get_handle(descriptor), (uintptr_t)data, size);
}

ssize_t SYSTEM_CALL(write)(int descriptor, const void *data, size_t size)
{
    const size_t remaining = call_host(SYS_WRITE, get_handle(descriptor), (uintptr_t)data, size);
    return size && remaining >= size ? -1 : (ssize_t)(size - remaining);
}

/* Files are sequential streams. */
off_t SYSTEM_CALL(lseek)(int descriptor, off_t offset, int origin)
{
    (void)descriptor, (void)offset, (void)origin;
    return -1;
}

void *SYSTEM_CALL(sbrk)(ptrdiff_t increment)
{
    static char *heap_end = end;
    if (increment > (intptr_t)((uintptr_t)machine_stack_top - MIN_STACK_BYTES - (uintptr_t)heap_end)) {
        errno = ENOMEM;
        return (void *)-1;
    }
    heap_end += increment;
    return heap_end - increment;
}

void _exit(int status)
{
    for (;;) {
        call_host(SYS_EXIT_EXTENDED, APPLICATION_EXIT, status, 0);
    }
}

#ifdef __PICOLIBC__
static int put_console(char character, FILE *stream)
{
    return write(stream == stdout ? 1 : 2, &character, 1) == 1 ? (unsigned char)character : _FDEV_ERR;
}

static int get_console(FILE *stream)
{
    unsigned char character;
    (void)stream;
    return read(0, &character, 1) == 1 ? character : _FDEV_EOF;
}

static FILE console = FDEV_SETUP_STREAM(put_console, get_console, NULL, _FDEV_SETUP_RW);
static FILE error_console = FDEV_SETUP_STREAM(put_console, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdin = &console, *const stdout = &console, *const stderr = &error_console;

/* errno is thread-local. The ABI lets this function change only r0, and puts the variables 8 bytes after it.
 */
__attribute__((naked)) void *__aeabi_read_tp(void)
{
    __asm__("ldr r0, =machine_thread_storage - 8\n bx lr\n .ltorg");
}
#else
int _fstat(int descriptor, struct stat *status)
{
    (void)descriptor, (void)status;
    return -1;
}

int _isatty(int descriptor)
{
    return descriptor < FIRST_FILE;
}

int _getpid(void)
{
    return 1;
}

int _kill(int process, int signal_number)
{
    (void)process;
    _exit(128 + signal_number);
}
#endif
