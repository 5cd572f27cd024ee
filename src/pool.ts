/// <reference types="node" preserve="true" />
export * from '@chainmesh/store/pool'
