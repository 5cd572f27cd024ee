/// <reference types="node" preserve="true" />
export * from '@chainmesh/gossip-bridge'
