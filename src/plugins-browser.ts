/// <reference types="node" preserve="true" />
/** What a bundler for browsers takes as `chainmesh/plugins`: all but ZMQ, which needs TCP sockets. */
export * from '@chainmesh/block-sync'
export * from '@chainmesh/broadcast-queue'
export * from '@chainmesh/core'
export * from '@chainmesh/gossip-bridge'
export * from '@chainmesh/intake'
export * from '@chainmesh/mempool-sync'
export * from '@chainmesh/node-manager'
export * from '@chainmesh/node-state'
export * from '@chainmesh/node/plugins'
export * from '@chainmesh/relay'
export * from '@chainmesh/snapshot-sync'
