export * from '@chainmesh/node-manager'
