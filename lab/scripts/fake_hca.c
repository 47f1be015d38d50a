/*
 * An InfiniBand card that carries no traffic, on QEMU's igb and its virtual functions.
 *
 * All above it is the kernel's own: IPoIB, the device nodes, and moves between namespaces.
 * Like mlx5, a function starts with no GUID, and takes a new one only when it is bound anew.
 */
#include <linux/if_arp.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/pci.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#define PKEYS 16
#define VFS 8

struct hca {
	struct ib_device ib;
	u64 vf_guids[VFS];
	int vf_states[VFS];
};

/* IPoIB waits until the receives that it has posted are flushed. */
struct queue {
	struct ib_cq ib;
	u64 posted[256];
	int count;
	bool flushing;
};

static struct queue *to_queue(struct ib_cq *cq)
{
	return container_of(cq, struct queue, ib);
}

static struct hca *to_hca(struct ib_device *ib)
{
	return container_of(ib, struct hca, ib);
}

static int query_device(struct ib_device *ib, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->max_qp_wr = attr->max_cqe = 65536;
	attr->max_send_sge = attr->max_recv_sge = 32;
	attr->max_pkeys = PKEYS;
	attr->kernel_cap_flags = IBK_LOCAL_DMA_LKEY;
	return 0;
}

static int query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_ACTIVE;
	attr->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
	attr->max_mtu = attr->active_mtu = IB_MTU_4096;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = PKEYS;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_HDR;
	return 0;
}

static int get_port_immutable(struct ib_device *ib, u32 port, struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = 1;
	immutable->pkey_tbl_len = PKEYS;
	immutable->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

static int query_gid(struct ib_device *ib, u32 port, int index, union ib_gid *gid)
{
	gid->global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48);
	gid->global.interface_id = ib->node_guid;
	return 0;
}

/* The port is in the default partition, and in 0x0005. */
static int query_pkey(struct ib_device *ib, u32 port, u16 index, u16 *pkey)
{
	*pkey = index == 0 ? 0xffff : index == 1 ? 0x8005 : 0;
	return 0;
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	static atomic_t last = ATOMIC_INIT(16);

	qp->qp_num = attr->qp_type <= IB_QPT_GSI ? attr->qp_type : atomic_inc_return(&last);
	return 0;
}

static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	to_queue(qp->recv_cq)->flushing = (mask & IB_QP_STATE) && attr->qp_state == IB_QPS_ERR;
	return 0;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct queue *queue = to_queue(qp->recv_cq);

	if (qp->qp_type == IB_QPT_UD && queue->count < ARRAY_SIZE(queue->posted))
		queue->posted[queue->count++] = wr->wr_id;
	return 0;
}

static int poll_cq(struct ib_cq *cq, int room, struct ib_wc *wc)
{
	struct queue *queue = to_queue(cq);
	int done = 0;

	while (queue->flushing && queue->count && done < room)
		wc[done++] = (struct ib_wc){ .wr_id = queue->posted[--queue->count],
					     .status = IB_WC_WR_FLUSH_ERR };
	return done;
}

static int set_vf_guid(struct ib_device *ib, int vf, u32 port, u64 guid, int type)
{
	if (type == IFLA_VF_IB_PORT_GUID)
		to_hca(ib)->vf_guids[vf] = guid;
	return 0;
}

static int get_vf_guid(struct ib_device *ib, int vf, u32 port, struct ifla_vf_guid *node_guid,
		       struct ifla_vf_guid *port_guid)
{
	node_guid->guid = port_guid->guid = to_hca(ib)->vf_guids[vf];
	return 0;
}

static int set_vf_link_state(struct ib_device *ib, int vf, u32 port, int state)
{
	to_hca(ib)->vf_states[vf] = state;
	return 0;
}

static int get_vf_config(struct ib_device *ib, int vf, u32 port, struct ifla_vf_info *info)
{
	info->linkstate = to_hca(ib)->vf_states[vf];
	return 0;
}

static int succeed(void)
{
	return 0;
}

static long fail(void)
{
	return -EIO;
}

#define SUCCEEDS(op) .op = (void *)succeed
#define FAILS(op) .op = (void *)fail

static const struct ib_device_ops ops = {
	.owner = THIS_MODULE,
	.uverbs_abi_ver = 1,
	.query_device = query_device,
	.query_port = query_port,
	.get_port_immutable = get_port_immutable,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
	.create_qp = create_qp,
	.modify_qp = modify_qp,
	.post_recv = post_recv,
	.poll_cq = poll_cq,
	.set_vf_guid = set_vf_guid,
	.get_vf_guid = get_vf_guid,
	.set_vf_link_state = set_vf_link_state,
	.get_vf_config = get_vf_config,
	SUCCEEDS(alloc_pd), SUCCEEDS(dealloc_pd), SUCCEEDS(create_ah), SUCCEEDS(destroy_ah),
	SUCCEEDS(destroy_qp), SUCCEEDS(dereg_mr),
	SUCCEEDS(create_cq), SUCCEEDS(destroy_cq), SUCCEEDS(req_notify_cq),
	SUCCEEDS(alloc_ucontext), SUCCEEDS(dealloc_ucontext), SUCCEEDS(disassociate_ucontext),
	SUCCEEDS(modify_port), SUCCEEDS(get_vf_stats),
	FAILS(get_dma_mr), FAILS(reg_user_mr), FAILS(post_send), FAILS(query_qp),
	.size_ib_ah = sizeof(struct ib_ah),
	.size_ib_cq = sizeof(struct queue),
	.size_ib_pd = sizeof(struct ib_pd),
	.size_ib_qp = sizeof(struct ib_qp),
	.size_ib_ucontext = sizeof(struct ib_ucontext),
};

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct hca *hca, *pf = pci->is_virtfn ? pci_get_drvdata(pci->physfn) : NULL;
	int error = pcim_enable_device(pci);

	if (error)
		return error;
	hca = ib_alloc_device(hca, ib);
	if (!hca)
		return -ENOMEM;
	hca->ib.node_guid = cpu_to_be64(pf ? pf->vf_guids[pci_iov_vf_id(pci)] :
					     0x0002c90300000000ULL + pci->bus->number);
	hca->ib.node_type = RDMA_NODE_IB_CA;
	hca->ib.phys_port_cnt = hca->ib.num_comp_vectors = 1;
	hca->ib.dev.parent = &pci->dev;
	ib_set_device_ops(&hca->ib, &ops);
	pci_set_drvdata(pci, hca);
	return ib_register_device(&hca->ib, "hca_%d", NULL);
}

static void remove(struct pci_dev *pci)
{
	struct hca *hca = pci_get_drvdata(pci);

	pci_disable_sriov(pci);
	ib_unregister_device(&hca->ib);
	ib_dealloc_device(&hca->ib);
}

static const struct pci_device_id ids[] = {
	{ PCI_VDEVICE(INTEL, 0x10c9) }, { PCI_VDEVICE(INTEL, 0x10ca) }, {}
};

static struct pci_driver driver = {
	.name = "fake_hca",
	.id_table = ids,
	.probe = probe,
	.remove = remove,
	.sriov_configure = pci_sriov_configure_simple,
};

/* IPoIB would wait for a subnet manager. */
static int give_carrier(struct notifier_block *block, unsigned long event, void *info)
{
	struct net_device *link = netdev_notifier_info_to_dev(info);

	if (event == NETDEV_UP && link->type == ARPHRD_INFINIBAND)
		netif_carrier_on(link);
	return NOTIFY_DONE;
}

static struct notifier_block notifier = { .notifier_call = give_carrier };

static int __init start(void)
{
	return register_netdevice_notifier(&notifier) ?: pci_register_driver(&driver);
}

static void __exit stop(void)
{
	pci_unregister_driver(&driver);
	unregister_netdevice_notifier(&notifier);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("An InfiniBand card for tests");
MODULE_LICENSE("Dual MIT/GPL");
