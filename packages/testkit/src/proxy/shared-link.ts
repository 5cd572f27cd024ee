import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { HostLink } from '../simulator/pipe.js'

/** A host's access link. The connections of all the proxies that name it share its rate equally. */
export class SharedLink {
  readonly outbound: HostLink
  readonly inbound: HostLink

  /** `bytesPerSecond` is the rate of each direction. */
  constructor(bytesPerSecond: number) {
    if (!(bytesPerSecond > 0))
      throw new ChainmeshError('BAD_OPTION', `bytesPerSecond must be above zero, not ${bytesPerSecond}`)
    this.outbound = new HostLink(bytesPerSecond)
    this.inbound = new HostLink(bytesPerSecond)
  }
}
