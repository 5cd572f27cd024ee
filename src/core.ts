export * from '@chainmesh/core'
