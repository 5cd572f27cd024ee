/// <reference types="node" preserve="true" />
export * from '@chainmesh/node-state'
