export * from '@chainmesh/relay'
