export * from '@chainmesh/node/rpc-client'
