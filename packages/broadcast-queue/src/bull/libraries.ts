/** The only module that loads the optional dependencies. */
import { ChainmeshError } from '@chainmesh/core'
import type * as BullMq from 'bullmq'

function throwMissingDependency(cause: NodeJS.ErrnoException): never {
  if (cause.code !== 'ERR_MODULE_NOT_FOUND') throw cause
  throw new ChainmeshError(
    'MISSING_DEPENDENCY',
    'BullQueue requires two optional dependencies: npm install bullmq@6 ioredis@6',
    { cause }
  )
}

export const { DelayedError, Queue, Worker }: Pick<typeof BullMq, 'DelayedError' | 'Queue' | 'Worker'> =
  await import('bullmq').catch(throwMissingDependency)
export const { Redis } = await import('ioredis').catch(throwMissingDependency)
