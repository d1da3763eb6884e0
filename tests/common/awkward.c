/*
 * Programs that a tracer could harm. The first argument names one, and each exits with 0 when it is not traced.
 * Built with -DMODULE, this is a plugin that registers memory. With -DBUNDLED, it is a second libibverbs.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PAGE 4096L
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, strerror(errno)), _exit(99)))
#define SEPARATE __attribute__((noinline, noclone))

#ifdef BUNDLED
static struct ibv_device device = {.name = "bundled0"}, *list[] = {&device, NULL};
static struct ibv_context context = {.device = &device};
static struct ibv_pd domain = {.context = &context};
static struct ibv_mr region = {.context = &context};
int bundled_calls;

struct ibv_device **ibv_get_device_list(int *count) { return list; }
struct ibv_context *ibv_open_device(struct ibv_device *own) { return &context; }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *own) { return &domain; }
struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *start, size_t length, int access) { return bundled_calls++, &region; }
int ibv_dereg_mr(struct ibv_mr *mr) { return bundled_calls++, 0; }
#else
static struct ibv_pd *pd;
static _Alignas(PAGE) char buffer[PAGE];
static volatile int after_the_call;

static void open_device(void) { CHECK(pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(&(int){0})))); }

SEPARATE void *pair(void *unused)
{
	struct ibv_mr *mr = (ibv_reg_mr)(pd, buffer, PAGE, IBV_ACCESS_LOCAL_WRITE);

	CHECK(mr && !ibv_dereg_mr(mr));
	return unused;
}

#ifdef MODULE
/* The loader holds its lock meanwhile. */
__attribute__((constructor)) static void register_on_a_thread(void)
{
	pthread_t thread;

	open_device();
	CHECK(!pthread_create(&thread, NULL, pair, NULL) && !pthread_join(thread, NULL));
}
#else
static void pairs(long count)
{
	while (count--)
		pair(NULL);
}

static void succeeds(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && !status);
}

static sem_t is_inside;

static int stay_inside(struct dl_phdr_info *module, size_t size, void *unused) { return sem_post(&is_inside), pause(); }
static void *hold_the_loaders_lock(void *unused) { return dl_iterate_phdr(stay_inside, NULL), unused; }

static void fork_with_the_loaders_lock_held(void)
{
	pthread_t thread;
	pid_t child;

	CHECK(!sem_init(&is_inside, 0, 0) && !pthread_create(&thread, NULL, hold_the_loaders_lock, NULL) && !sem_wait(&is_inside));
	if (!(child = fork()))
		pair(NULL), _exit(0);
	succeeds(child);
}

/* An allocator that registers under its own lock would deadlock at any malloc that the recorder added. */
extern void *__libc_malloc(size_t);
static int allocations;
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }

static void count_allocations(void)
{
	int before = allocations;

	pair(NULL);
	printf("%d allocations\n", allocations - before);
}

static void on_signal(int number) { pair(NULL); }
static void in_a_coroutine(void) { pair(NULL), after_the_call++; }

static void on_small_stacks(void)
{
	char *guarded = mmap(NULL, 34 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	stack_t stack = {.ss_sp = guarded + 16 * PAGE, .ss_size = 2 * PAGE};
	ucontext_t outside, inside;

	CHECK(!mprotect(stack.ss_sp, stack.ss_size, PROT_READ | PROT_WRITE) && !sigaltstack(&stack, NULL));
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL) && !raise(SIGUSR1));
	getcontext(&inside);
	inside.uc_stack = stack, inside.uc_link = &outside;
	makecontext(&inside, in_a_coroutine, 0);
	CHECK(!swapcontext(&outside, &inside));
}

static void with_no_free_descriptor(long count)
{
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
	while (dup(0) >= 0)
		;
	pairs(count);
	close(31);
}

static void forks(long count, int runs_handlers)
{
	for (pid_t child; count--; succeeds(child))
		if (!(child = runs_handlers ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)))
			pair(NULL), _exit(0);
}

static volatile pid_t failing_thread;

static void *fail(void *unused)
{
	failing_thread = syscall(SYS_gettid);
	CHECK(!(ibv_reg_mr)(pd, buffer, PAGE, IBV_ACCESS_REMOTE_WRITE));
	return unused;
}

static int is_waiting_for_an_answer(void)
{
	char name[64], text[16] = "";
	int file;

	sprintf(name, "/proc/self/task/%d/syscall", failing_thread);
	file = open(name, O_RDONLY);
	return read(file, text, sizeof(text) - 1), close(file), atoi(text) == SYS_recvfrom;
}

/* mrbench is stopped, so the diagnosis lasts until it is continued. It is missing if the thread has given up by then. */
static void beside_a_diagnosis(void)
{
	pthread_t thread;

	pair(NULL);
	CHECK(!kill(getppid(), SIGSTOP) && !pthread_create(&thread, NULL, fail, NULL));
	while (!is_waiting_for_an_answer())
		sched_yield();
	pair(NULL);
	CHECK(!kill(getppid(), SIGCONT) && !pthread_join(thread, NULL));
}

static void *load(const char *name, int flags)
{
	void *module = dlopen(name, flags);

	return module ? module : (fprintf(stderr, "%s\n", dlerror()), _exit(99), NULL);
}

/* The program's own libibverbs comes first in its scope. A module that binds deeply finds its own. */
static void two_copies(void)
{
	void *module = load("./bundling.so", RTLD_NOW | RTLD_DEEPBIND);

	pairs(2);
	printf("%d calls\n", *(int *)dlsym(module, "bundled_calls"));
}

/* Each of these gives its frame another kind of rule. The last prints how many frames glibc finds. */
SEPARATE static void print_depth(int number)
{
	void *frames[64];

	pair(NULL);
	printf("%d frames\n", backtrace(frames, 64));
}
SEPARATE static void through_a_signal(void) { signal(SIGUSR1, print_depth), raise(SIGUSR1), after_the_call++; }
SEPARATE static void realigned(int size)
{
	_Alignas(256) volatile char aligned[256];
	volatile char varying[size];

	aligned[0] = varying[0] = 0, through_a_signal(), after_the_call = aligned[0] + varying[0];
}
SEPARATE static void large(int size)
{
	volatile char pages[20 * PAGE];

	if (size < 0)
		return;
	pages[0] = 0, realigned(size), after_the_call = pages[0];
}

static void filter(int call, int action)
{
	struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
				      BPF_STMT(BPF_RET, action), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
}

static sigjmp_buf outside;
static void leave(int number) { siglongjmp(outside, 1); }

/* Under HANG the first call never returns. The later ones are made from deeper in the stack, and from less deep. */
SEPARATE static void jump_out(long number)
{
	signal(SIGALRM, leave);
	if (!sigsetjmp(outside, 1))
		(ibv_reg_mr)(pd, buffer, PAGE, IBV_ACCESS_ON_DEMAND), CHECK(0);
	{
		volatile char room[number * PAGE];

		room[0] = 0, pair(NULL), after_the_call = room[0];
	}
	pair(NULL);
}

int main(int count, char **words)
{
#define IS(name) (!strcmp(words[1], name))
	long number = count > 2 ? atol(words[2]) : 1;

	if (IS("plugin"))
		return !load("./plugin.so", RTLD_LAZY);
	while (IS("reload") && number--)
		CHECK(!dlclose(load("./bundling.so", RTLD_LAZY | RTLD_DEEPBIND)) && !dlopen("./bundled.so", RTLD_LAZY | RTLD_NOLOAD));
	open_device();
	if (IS("pairs"))
		pairs(number);
	else if (IS("loader-lock"))
		fork_with_the_loaders_lock_held();
	else if (IS("allocations"))
		count_allocations();
	else if (IS("small-stacks"))
		on_small_stacks();
	else if (IS("no-descriptor"))
		with_no_free_descriptor(number);
	else if (IS("other-user"))
		CHECK(!setuid(1000)), pair(NULL), forks(1, 1);
	else if (IS("other-root"))
		CHECK(!chroot(".")), pair(NULL), forks(1, 1);
	else if (IS("little-memory"))
		pair(NULL), CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){0, 0})), pairs(number);
	else if (IS("forks") || IS("raw-forks"))
		pair(NULL), forks(number, IS("forks")), pair(NULL);
	else if (IS("beside-a-diagnosis"))
		beside_a_diagnosis();
	else if (IS("jump-out"))
		jump_out(number);
	else if (IS("no-getcpu"))
		filter(SYS_getcpu, SECCOMP_RET_KILL_PROCESS), pairs(number);
	else if (IS("no-sigprocmask"))
		filter(SYS_rt_sigprocmask, SECCOMP_RET_ERRNO | EPERM), pairs(number);
	else if (IS("no-getrusage"))
		filter(SYS_getrusage, SECCOMP_RET_KILL_PROCESS), pairs(number);
	else if (IS("two-copies"))
		two_copies();
	else if (IS("frames"))
		large(count);
	else if (IS("on-demand"))
		CHECK((ibv_reg_mr)(pd, buffer, PAGE, IBV_ACCESS_ON_DEMAND));
	else
		return !IS("reload");
	return 0;
}
#endif
#endif
