/// <reference types="node" preserve="true" />
export * from '@chainmesh/snapshot-sync'
