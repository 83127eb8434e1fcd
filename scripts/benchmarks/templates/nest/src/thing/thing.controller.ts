import { Body, Controller, Get, Param, Post } from '@nestjs/common';
import { CreateThingDto } from './thing.dto';
import { ThingService } from './thing.service';

@Controller('thing')
export class ThingController {
  constructor(private readonly service: ThingService) {}
  @Post() create(@Body() dto: CreateThingDto) { return this.service.create(dto); }
  @Get() findAll() { return this.service.findAll(); }
  @Get(':id') findOne(@Param('id') id: string) { return this.service.findOne(+id); }
}
