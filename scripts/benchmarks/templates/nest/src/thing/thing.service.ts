import { Injectable, NotFoundException, BadRequestException } from '@nestjs/common';
import { Repo } from '../common/repo';
import { CreateThingDto, Thing } from './thing.dto';
import { label } from './thing.util';

@Injectable()
export class ThingService {
  private repo = new Repo<Thing>();
  create(dto: CreateThingDto): Thing { if (dto.amount < 0) throw new BadRequestException('amount'); return this.repo.add(dto); }
  findAll(): Thing[] { return this.repo.all(); }
  findOne(id: number): Thing { const row = this.repo.get(id); if (!row) throw new NotFoundException(); return row; }
  describe(id: number): string { const row = this.findOne(id); return label(row.name, row.amount); }
}
