/** The built-in fields of `status()` and `node_status`. */
import { toHex } from '@chainmesh/core'
import { toStateFields } from './monitoring/state-fields.js'
import type { ChainlessStatus, NodeStatus } from './rpc/messages.js'
import type { AnyNode } from './types.js'

export function readStatus(node: AnyNode, network: Uint8Array): NodeStatus | ChainlessStatus {
  const { chain, mempool, mempools, services, zmq } = node
  const head = chain?.status()
  const snapshot = services.snapshotSync?.progress
  const poolSizes = Object.entries(mempools).map(([name, { size }]) => [name, size])
  return {
    network: toHex(network),
    ...(head && {
      height: head.height,
      head: toHex(head.hash),
      weight: String(head.weight),
      finalized: head.finalized,
      lowest: head.lowest
    }),
    syncing: services.blockSync?.syncing ?? false,
    ...toStateFields(services.nodeState.get()),
    ...(snapshot && { snapshot }),
    peers: services.nodeManager.list().length,
    mempool: mempool?.size ?? 0,
    ...(poolSizes.length > 0 && { mempools: Object.fromEntries(poolSizes) }),
    peerId: node.peerId,
    addresses: node.addresses,
    ...(zmq && { zmq: [...zmq.endpoints] })
  } as NodeStatus | ChainlessStatus
}
