export * from '@chainmesh/block-sync'
