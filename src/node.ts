export * from '@chainmesh/node'
