export * from '@chainmesh/store'
