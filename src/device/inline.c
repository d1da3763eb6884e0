/* Verbs that <infiniband/verbs.h> defines as static inline, which bindgen cannot reach. */
#include <infiniband/verbs.h>

int mrbench_query_odp(struct ibv_context *context, uint64_t *general, uint32_t *rc)
{
	struct ibv_device_attr_ex attr = {0};
	int error = ibv_query_device_ex(context, NULL, &attr);

	*general = attr.odp_caps.general_caps;
	*rc = attr.odp_caps.per_transport_caps.rc_odp_caps;
	return error;
}

int mrbench_prefetch(struct ibv_mr *mr, uint64_t address, uint32_t length)
{
	struct ibv_sge piece = {.addr = address, .length = length, .lkey = mr->lkey};

	return ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
			     IBV_ADVISE_MR_FLAG_FLUSH, &piece, 1);
}
