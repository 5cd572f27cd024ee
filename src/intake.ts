export * from '@chainmesh/intake'
