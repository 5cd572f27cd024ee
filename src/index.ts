/// <reference types="node" preserve="true" />
/**
 * @packageDocumentation
 *
 * Chainmesh, the network layer of a blockchain. This entry has the plugins, `createNode()` and the store, and so
 * loads LMDB. Each package is also at a subpath, such as `chainmesh/relay`, and `chainmesh/plugins` has all that
 * a user's own libp2p host needs, with no native module.
 *
 * The reference ledger and the test kit are at `chainmesh/ledger` and `chainmesh/testkit` only.
 */
export * from '@chainmesh/block-sync'
export * from '@chainmesh/broadcast-queue'
export * from '@chainmesh/broadcast-queue/durable'
export * from '@chainmesh/core'
export * from '@chainmesh/gossip-bridge'
export * from '@chainmesh/intake'
export * from '@chainmesh/mempool-sync'
export * from '@chainmesh/node'
export * from '@chainmesh/node-manager'
export * from '@chainmesh/node-state'
export * from '@chainmesh/relay'
export * from '@chainmesh/snapshot-sync'
export * from '@chainmesh/store'
export * from '@chainmesh/zmq'
