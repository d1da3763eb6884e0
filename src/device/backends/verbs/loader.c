/*
 * libibverbs is loaded at run time, so that mrbench starts without it, and runs on any release from 28 on.
 * Each verb here jumps to the real one. Every other call follows a listing of the devices, which does the loading.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>

/* Exported, but declared only in the providers' header. */
int ibv_dontfork_range(void *base, size_t size);

/* The result, name, parameters and arguments of those that every release has. */
#define VERBS(X) \
	X(void, free_device_list, (struct ibv_device **list), (list)) \
	X(const char *, get_device_name, (struct ibv_device *device), (device)) \
	X(struct ibv_context *, open_device, (struct ibv_device *device), (device)) \
	X(int, close_device, (struct ibv_context *context), (context)) \
	X(int, query_device, (struct ibv_context *context, struct ibv_device_attr *attr), (context, attr)) \
	X(int, query_port, (struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr), \
	  (context, port, attr)) \
	X(int, query_gid, (struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid), \
	  (context, port, index, gid)) \
	X(struct ibv_pd *, alloc_pd, (struct ibv_context *context), (context)) \
	X(int, dealloc_pd, (struct ibv_pd *pd), (pd)) \
	X(struct ibv_mr *, reg_mr, (struct ibv_pd *pd, void *start, size_t length, int access), \
	  (pd, start, length, access)) \
	X(struct ibv_mr *, reg_mr_iova2, (struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access), \
	  (pd, start, length, iova, access)) \
	X(int, dereg_mr, (struct ibv_mr *mr), (mr)) \
	X(int, dontfork_range, (void *start, size_t length), (start, length)) \
	X(struct ibv_comp_channel *, create_comp_channel, (struct ibv_context *context), (context)) \
	X(int, destroy_comp_channel, (struct ibv_comp_channel *channel), (channel)) \
	X(struct ibv_cq *, create_cq, \
	  (struct ibv_context *context, int depth, void *own, struct ibv_comp_channel *channel, int vector), \
	  (context, depth, own, channel, vector)) \
	X(int, destroy_cq, (struct ibv_cq *cq), (cq)) \
	X(int, get_cq_event, (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **own), (channel, cq, own)) \
	X(void, ack_cq_events, (struct ibv_cq *cq, unsigned int count), (cq, count)) \
	X(struct ibv_qp *, create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), (pd, attr)) \
	X(int, modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask)) \
	X(int, destroy_qp, (struct ibv_qp *qp), (qp))

/*
 * The packaged crate is built with the published ibverbs-sys, which names libibverbs to the linker. The linker would
 * then export these functions, and the search below would find them in place of the real ones.
 */
#define OWN __attribute__((visibility("hidden")))

/* The brackets keep the header's macros of the same names out. */
#define FORWARD(result, name, parameters, arguments) \
	static result(*real_##name) parameters; \
	OWN result(ibv_##name) parameters { return real_##name arguments; }
VERBS(FORWARD)

static __typeof__(ibv_get_device_list) *real_get_device_list;
static __typeof__(ibv_get_device_index) *real_get_device_index;
static __typeof__(ibv_is_fork_initialized) *real_is_fork_initialized;
static __typeof__(ibv_reg_dmabuf_mr) *real_reg_dmabuf_mr;
static char problem[512];

/* The search is global, so that a preloaded library takes precedence as it would over a linked one. */
#define FIND(name) (real_##name = dlsym(RTLD_DEFAULT, "ibv_" #name))
#define AND_FIND(result, name, parameters, arguments) &&FIND(name)

static void load(void)
{
	if (dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL) && FIND(get_device_list) VERBS(AND_FIND)) {
		FIND(get_device_index);
		FIND(reg_dmabuf_mr);
		FIND(is_fork_initialized);
	} else {
		snprintf(problem, sizeof(problem), "%s", dlerror());
	}
}

/* Why the library cannot be used, or NULL if it can. */
const char *mrbench_load_verbs(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return *problem ? problem : NULL;
}

OWN struct ibv_device **ibv_get_device_list(int *count)
{
	if (!mrbench_load_verbs())
		return real_get_device_list(count);
	errno = ENOSYS;
	return NULL;
}

/* From rdma-core 30. */
OWN int ibv_get_device_index(struct ibv_device *device)
{
	return real_get_device_index ? real_get_device_index(device) : -1;
}

/* From rdma-core 34. */
OWN struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	if (real_reg_dmabuf_mr)
		return real_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
	errno = EOPNOTSUPP;
	return NULL;
}

/* From rdma-core 35. */
OWN enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return real_is_fork_initialized ? real_is_fork_initialized() : IBV_FORK_DISABLED;
}
