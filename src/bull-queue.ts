/// <reference types="node" preserve="true" />
export * from '@chainmesh/broadcast-queue/bull'
