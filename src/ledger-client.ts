/// <reference types="node" preserve="true" />
export * from '@chainmesh/ledger/client'
